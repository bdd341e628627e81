"""The TLS context with which a worker verifies the operator."""

import ssl

CA_FILE_VARIABLE = "TOWLINE_OPERATOR_CA_FILE"  # read again for every connection


def client_context(authorities: str) -> ssl.SSLContext:
    """Trusts these certificates (PEM) and none of the system's. Raises `ssl.SSLError` if there is none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an issuer need not be a root
    if not authorities.strip() or not authorities.isascii():
        raise ssl.SSLError(0, "the certificate authority is not a certificate in PEM")
    context.load_verify_locations(cadata=authorities)
    return context
