"""The least test errors that were found in print, by a model of any kind. They are not a verified leaderboard."""

TANKS_V = 0.18
SILVERBOX_MV = (0.23, 0.334, 0.23)
BOUC_WEN_M = (7.5e-6, 1.02e-5)
WIENER_HAMMERSTEIN_MV = 0.241
PROCESS_NOISE_MV = (34, 16)


def shown(errors: tuple[float, ...]) -> str:
    return " / ".join(f"{error:g}" for error in errors)
