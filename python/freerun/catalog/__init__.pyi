from .oscillators import bouc_wen as bouc_wen
from .oscillators import bouc_wen_baber_noori as bouc_wen_baber_noori
from .oscillators import coulomb as coulomb
from .oscillators import dahl as dahl
from .oscillators import duffing as duffing
from .oscillators import linear_oscillator as linear_oscillator
from .oscillators import lugre as lugre
from .tanks import cascaded_tanks as cascaded_tanks
from .tanks import tanks_model_1 as tanks_model_1
from .tanks import tanks_model_2 as tanks_model_2

__all__: list[str]
