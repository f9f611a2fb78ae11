from .model import ProbedModel as ProbedModel
from .model import load as load
