from tests.support.hip import stand_in

__all__ = ["stand_in"]
