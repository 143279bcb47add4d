from . import catalog, datasets, export, narx, optimizers, plots, signals
from ._base.errors import FreerunError, FreerunWarning, Interrupted
from ._base.param import LogNormal, Normal, Param
from ._base.settings import backend, backends
from ._core import __version__
from ._data import Data
from ._engine.bands import Bands
from ._estimation.report import Score
from ._excitation import ExcitationStudy, excitation_study
from ._io.reading import read
from ._models.base import Model
from ._models.blocks import Hammerstein, HammersteinWiener, Wiener, WienerHammerstein
from ._models.blocks.curves import Curve, Polynomial, Sigmoids, Spline
from ._models.blocks.fitted import LinearBlock, ProcessNoise, StaticBlock
from ._models.gp import GPNARX
from ._models.greybox import GreyBox
from ._models.narx import NARX, Linear
from ._models.registry import load
from ._models.whitebox import ODE, Discrete
from ._models.whitebox.diagnosis import Profile
from ._models.whitebox.posterior import Posterior
from ._report import report
from ._search.evolution import minimize
from ._search.result import History, Result
from ._validation import Validation, validate
from ._workflows import Ranking, compare, cross_validate, identify
from ._workflows.average import ModelAverage, average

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
