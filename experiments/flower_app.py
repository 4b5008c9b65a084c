"""The ServerApp of `flwr run`: the server's, which then draws the report and sums the run up."""

from experiments.report.closing import show_results
from experiments.report.page import write_report
from fedrec.progress import telling_of_steps
from fedrec.store.run import RunFolder
from server.app import log, make_app


def _close(run: RunFolder) -> None:
    with run.locked():
        with telling_of_steps(log.info) as step:
            step("Drawing the report")
            page = write_report(run)
        if run.clients():  # nodes with their own data keep their users
            show_results(run, page)


app = make_app(on_end=_close)
