"""How active a user is. The same for all items, so these only weigh other signals in a formula."""

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories
from fedrec.signals.base import GeneralSignal


class UserCount(GeneralSignal):
    name, knows_own_items = "user_count", True

    def values(self, histories: Histories) -> Array:
        return histories.rows.lengths[:, None]


class UserIdle(GeneralSignal):
    name, needs = "user_idle", ("times",)
    knows_own_items = True

    def values(self, histories: Histories) -> Array:
        calendar = self.signals["trending"].calendar
        idle = (calendar.end - calendar.last_times(histories)) / calendar.span
        return np.asarray(idle.clip(0.01, 1))[:, None]


SIGNALS = (UserCount, UserIdle)
