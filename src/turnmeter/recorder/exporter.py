def start_if_configured() -> None:
    pass
