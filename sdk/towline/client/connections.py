"""The `kubernetes` package's pool of connections, with kubectl's rules for proxies and certificates."""

import copy
import os
import re
import ssl
import warnings
from typing import Any
from urllib.parse import unquote, urlsplit

from kubernetes.client.rest import RESTClientObject, should_bypass_proxies
from urllib3 import make_headers
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import create_urllib3_context

from towline.client.credentials import Credentials, is_loopback
from towline.errors import TowlineError


def open_pool(credentials: Credentials) -> Any:
    """A `urllib3.PoolManager` for the API server."""
    settings = copy.copy(credentials.configuration)
    settings.proxy, settings.no_proxy = None, ""
    try:
        if proxy := credentials.proxy_url or _proxy_of_environment(credentials.server):
            # With socks5, kubectl has the proxy resolve the server's name, which urllib3 calls socks5h.
            settings.proxy = re.sub("^socks5:", "socks5h:", proxy if "://" in proxy else f"http://{proxy}")
            if (url := urlsplit(settings.proxy)).username and url.scheme in ("http", "https"):
                login = unquote(f"{url.username}:{url.password or ''}")
                settings.proxy_headers = make_headers(proxy_basic_auth=login)
        pool = RESTClientObject(settings).pool_manager
    except ValueError as error:
        raise TowlineError(f"the proxy for {credentials.server} cannot be used: {error}") from error
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE)
    # Python 3.13 refuses an older cluster's authority, which has no key identifiers. kubectl accepts it.
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not settings.verify_ssl:
        host = re.escape(urlsplit(credentials.server).hostname or "")
        warnings.filterwarnings("ignore", f".*'{host}'", InsecureRequestWarning)  # the kubeconfig asks for it
    elif not settings.ssl_ca_cert:
        tls.load_default_certs()
    pool.connection_pool_kw["ssl_context"] = tls
    return pool


def _proxy_of_environment(server: str) -> str | None:
    """Unlike Python, kubectl prefers the variables in capitals, and never uses them for loopback."""

    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    url = urlsplit(server)
    if is_loopback(url.hostname or ""):
        return None
    # For kubectl a leading . or *. matches only subdomains, but the package would match the domain too.
    entries = (each.strip().lower().replace("*.", ".") for each in variable("no_proxy").split(","))
    exempt = ",".join(each for each in entries if each != f".{url.hostname}")
    return None if should_bypass_proxies(f"//{url.netloc}", exempt) else variable(f"{url.scheme}_proxy")
