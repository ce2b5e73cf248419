"""Drive skep's colonies. `skep_client.generated` has every route of the API, from its OpenAPI description."""

from .colony import Colony, Output, Skep
from .connection import SkepError
from .generated.models import Executed, Exit

__all__ = ["Colony", "Executed", "Exit", "Output", "Skep", "SkepError"]
