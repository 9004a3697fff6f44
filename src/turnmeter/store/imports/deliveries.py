def recognises(head):
    return False
