"""Posts a notification. The agent does so itself, so that the run's code and setup cannot prevent it."""

import aiohttp

from towline.protocol import urls, wire
from towline_worker.execution.activity import ActivityFailed, Components
from towline_worker.execution.secrets import MissingSecret, read_secrets
from towline_worker.settings import Settings
from towline_worker.storage import https
from towline_worker.storage.store import StoreUnavailable, TransferRejected


async def post(components: Components, task: wire.DefineTask, webhook: wire.Webhook) -> None:
    """Raises `ActivityFailed`, with a message that has no part of the URL."""
    url = _url(components.settings, task, webhook)
    try:
        async with components.outside_session.post(
            https.verbatim(url),
            data=webhook.body.encode(),
            headers={"Content-Type": "application/json"},
            ssl=https.tls_context(),
            allow_redirects=False,
        ) as response:
            https.check_status(response.status)
    except ValueError as error:  # an untrusted certificate is one too
        why = https.describe(error) if isinstance(error, aiohttp.ClientSSLError) else "its URL is not valid"
        raise ActivityFailed(wire.UNDELIVERABLE, f"the webhook failed: {why}") from None
    except TransferRejected as error:
        raise ActivityFailed(wire.UNDELIVERABLE, f"the webhook failed: {error}") from None
    except StoreUnavailable as error:
        raise ActivityFailed("Exception", f"the webhook failed: {error}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ActivityFailed("Exception", f"the webhook failed: {https.describe(error)}") from None


def _url(settings: Settings, task: wire.DefineTask, webhook: wire.Webhook) -> str:
    try:
        if webhook.variable:
            url = settings.task_environment[webhook.variable].strip()
        else:
            (url,) = map(str.strip, read_secrets(task.env, settings).values())
    except KeyError:
        text = f"urlFrom names the variable {webhook.variable}, which its worker does not have"
        raise ActivityFailed(wire.UNDELIVERABLE, text) from None
    except MissingSecret as error:
        raise ActivityFailed(wire.UNDELIVERABLE, str(error).removeprefix("env ")) from None
    if not (url.startswith(("http://", urls.HTTPS)) and urls.has_host(url)):
        raise ActivityFailed(wire.UNDELIVERABLE, "what urlFrom names is not an http:// or https:// URL")
    return url
