"""How active a user is. The same for all items, so these only weigh other signals in a formula."""

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories
from fedrec.signals.base import GeneralSignal, KnowsOwnItems


class UserCount(GeneralSignal, KnowsOwnItems):
    name = "user_count"

    def values(self, histories: Histories) -> Array:
        return histories.rows.lengths[:, None]


class UserIdle(GeneralSignal, KnowsOwnItems):
    name, needs = "user_idle", ("times",)

    def values(self, histories: Histories) -> Array:
        calendar = self.signals["trending"].calendar
        idle = (calendar.end - calendar.last_times(histories)) / calendar.span
        return np.asarray(idle.clip(0.01, 1))[:, None]


SIGNALS = (UserCount, UserIdle)
