"""model.keras, made from a run's final weights."""

from fedrec.store.run import RunFolder


def export_keras(run: RunFolder) -> None:
    from fedrec.models.named import learner_of  # it brings the compiler, which takes a while

    settings = run.settings()
    run.server.write_keras(learner_of(settings.model).exported(run.server.read("model"), settings))
