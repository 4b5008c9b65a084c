"""What /metrics says of the served run. The gate counts the requests."""

import os
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from fedrec.serving.http.service import Service
from fedrec.store.link import Link


class Figures:
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        lists = Counter(
            "fedrec_lists", "Lists for a user id.", ["fallback"], registry=self.registry
        )
        self._lists = {False: lists.labels("no"), True: lists.labels("yes")}

    def count_list(self, is_fallback: bool) -> None:
        self._lists[is_fallback].inc()

    def collect(self) -> Iterator[Metric]:
        counted = self.registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            multiprocess.MultiProcessCollector(counted := CollectorRegistry())
        yield from counted.collect()
        yes, no = (
            counted.get_sample_value("fedrec_lists_total", {"fallback": each}) or 0
            for each in ("yes", "no")
        )
        share = yes / max(yes + no, 1)
        yield GaugeMetricFamily("fedrec_fallback_ratio", "Of those, since the start.", share)
        now, run = time.time(), self._service.current.trained.run
        age = now - run.public().catalogue_file.stat().st_mtime
        yield GaugeMetricFamily("fedrec_run_age_seconds", "Since its training began.", age)
        if check := Link(self._service.path.absolute()).record().get("check"):
            yield GaugeMetricFamily("fedrec_check_passed", "The last check.", int(check["passed"]))
            yield GaugeMetricFamily("fedrec_check_age_seconds", "Since then.", now - check["time"])

    def text(self) -> bytes:
        return generate_latest(self)
