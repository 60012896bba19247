"""The variables that lead a command's Batch clients to the gateway, and make them trust it."""

import re
import shlex
import ssl
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import certifi

from rebatch.cloud.loopback import LOOPBACK
from rebatch.core.engines import ENGINES, engine_named
from rebatch.core.errors import BadInput
from rebatch.gateway import jvm
from rebatch.gateway.own_proxy import covers
from rebatch.gateway.upstream import BATCH_HOST

REST_ENDPOINT = "CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH"

_GRPC_ROOTS = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
_STRONGER_JVM_OPTIONS = ("JDK_JAVA_OPTIONS", "JAVA_OPTS", "_JAVA_OPTIONS")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def redirected(
    env: Mapping[str, str], program: str, *, certificate_pem: bytes, folder: Path, proxy_port: int, rest_port: int
) -> dict[str, str]:
    """The command's environment. The files that it names are written to `folder`."""
    own, ours = jvm.users_properties(env), certificate_pem.decode()
    roots, roots_file, store_file = _grpc_roots(env), folder / "roots.pem", folder / "roots.p12"
    roots_file.write_text("\n".join([*roots, ours]))
    java_roots = jvm.usual_roots(program, env, own) or map(ssl.PEM_cert_to_DER_cert, roots)
    store_file.write_bytes(jvm.trust_store([*java_roots, ssl.PEM_cert_to_DER_cert(ours)]))

    wanted = {
        "https.proxyHost": LOOPBACK,
        "https.proxyPort": str(proxy_port),
        "javax.net.ssl.trustStore": str(store_file),
        "javax.net.ssl.trustStoreType": "PKCS12",
        "javax.net.ssl.trustStorePassword": jvm.PASSWORD,
    }
    if "http.nonProxyHosts" in own:
        wanted["http.nonProxyHosts"] = _without_batch(own["http.nonProxyHosts"], "|")
    options = " ".join(f"-D{name}={shlex.quote(value)}" for name, value in wanted.items())
    proxy = f"http://{LOOPBACK}:{proxy_port}"
    changed = {key: f"{env.get(key, '')} {options}".lstrip() for key in jvm.OPTION_VARIABLES} | {
        "grpc_proxy": proxy,
        "no_grpc_proxy": "localhost,127.0.0.1,::1",
        _GRPC_ROOTS: str(roots_file),
        REST_ENDPOINT: f"http://{LOOPBACK}:{rest_port}/",
    }
    if engine_named(Path(program).name).reads_https_proxy:
        changed |= {key: proxy for key in ("https_proxy", "HTTPS_PROXY") if env.get(key)}
        changed |= {key: _without_batch(env[key], ",") for key in ("no_proxy", "NO_PROXY") if env.get(key)}
    return {**env, **changed}


def _without_batch(exceptions: str, separator: str) -> str:
    """The hosts that go by no proxy, less the entries that would let calls to Batch miss the gateway."""
    kept = [entry for entry in exceptions.split(separator) if not covers(entry.strip().lower(), BATCH_HOST, 443)]
    return separator.join(kept) or "localhost"


def bypass_warnings(env: Mapping[str, str], command: Sequence[str]) -> Iterator[str]:
    """Settings that a JVM prefers to JAVA_TOOL_OPTIONS, and that would keep it from the gateway."""
    keys = (*_STRONGER_JVM_OPTIONS, *(key for engine in ENGINES for key in engine.stronger_java_options))
    places = {key: env.get(key, "") for key in keys} | {"the command": " ".join(command)}
    for place, options in places.items():
        for name in sorted(jvm.properties(options).keys() & {"https.proxyHost", "javax.net.ssl.trustStore"}):
            yield f"{place} sets -D{name}, which keeps Java from the gateway: move it to JAVA_TOOL_OPTIONS"


def _grpc_roots(env: Mapping[str, str]) -> list[str]:
    """The user's own; else Mozilla's, which gRPC ships, and the system's."""
    files = [env[_GRPC_ROOTS]] if env.get(_GRPC_ROOTS) else [certifi.where(), ssl.get_default_verify_paths().cafile]
    try:
        texts = [Path(file).read_text(errors="replace") for file in files if file]
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be read ({error.strerror}): correct {_GRPC_ROOTS}") from error
    return list(dict.fromkeys(root for text in texts for root in _PEM.findall(text)))
