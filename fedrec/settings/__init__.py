"""Settings by topic. Each strategy declares its own beside these."""

from fedrec.settings.base import Options, flag, setting
from fedrec.settings.files import FileOptions
from fedrec.settings.guard import GuardSettings
from fedrec.settings.run import TOPICS, Settings

__all__ = ["TOPICS", "FileOptions", "GuardSettings", "Options", "Settings", "flag", "setting"]
