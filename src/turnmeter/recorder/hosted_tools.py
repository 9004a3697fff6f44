def take_marks(call, reply) -> None:
    pass
