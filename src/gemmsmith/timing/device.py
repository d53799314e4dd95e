from gemmsmith.devices import *  # noqa: F403
