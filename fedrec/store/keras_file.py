"""model.keras, made from a run's final weights."""

from fedrec.store.run import RunFolder


def export_keras(run: RunFolder) -> None:
    from fedrec.models.named import learner_of  # it brings the compiler, which takes a while

    settings, files = run.settings(), run.server
    learner = learner_of(settings.model)
    files.write_keras(learner.exported(files.read("model"), settings, files.catalogue()))
