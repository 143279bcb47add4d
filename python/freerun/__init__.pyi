from . import catalog, datasets, export, narx, optimizers, plots, signals
from ._bands import Bands
from ._bayes import ModelAverage, Posterior, average
from ._blocks import (
    Curve,
    Hammerstein,
    HammersteinWiener,
    LinearBlock,
    Polynomial,
    ProcessNoise,
    Sigmoids,
    Spline,
    StaticBlock,
    Wiener,
    WienerHammerstein,
)
from ._core import __version__
from ._data import Data
from ._errors import FreerunError, FreerunWarning, Interrupted
from ._excitation import ExcitationStudy, excitation_study
from ._gp import GPNARX
from ._greybox import GreyBox
from ._model import Model, load
from ._narx import NARX, Linear
from ._param import LogNormal, Normal, Param
from ._reading import read
from ._report import report
from ._score import Score
from ._search import History, Result, minimize
from ._settings import backend, backends
from ._validation import Validation, validate
from ._whitebox import ODE, Discrete
from ._whitebox.profile import Profile
from ._workflows import Ranking, compare, cross_validate, identify

__all__ = [
    "GPNARX",
    "NARX",
    "ODE",
    "Bands",
    "Curve",
    "Data",
    "Discrete",
    "ExcitationStudy",
    "FreerunError",
    "FreerunWarning",
    "GreyBox",
    "Hammerstein",
    "HammersteinWiener",
    "History",
    "Interrupted",
    "Linear",
    "LinearBlock",
    "LogNormal",
    "Model",
    "ModelAverage",
    "Normal",
    "Param",
    "Polynomial",
    "Posterior",
    "ProcessNoise",
    "Profile",
    "Ranking",
    "Result",
    "Score",
    "Sigmoids",
    "Spline",
    "StaticBlock",
    "Validation",
    "Wiener",
    "WienerHammerstein",
    "__version__",
    "average",
    "backend",
    "backends",
    "catalog",
    "compare",
    "cross_validate",
    "datasets",
    "excitation_study",
    "export",
    "identify",
    "load",
    "minimize",
    "narx",
    "optimizers",
    "plots",
    "read",
    "report",
    "signals",
    "validate",
]
