"""The one way in which a provider now gets other bytes than the released code sent it."""


def as_released(name, sent):
    """On Chat, the story's model refuses tools unless reasoning is off, so a Chat client's call now says so."""
    if name.split()[0] != "chat":
        return sent
    body = sent["body"].replace(',"reasoning_effort":"none"', "")
    return sent | {"body": body, "headers": sent["headers"] | {"content-length": str(len(body.encode()))}}
