"""What a JVM needs: its system properties, and a trust store that holds its usual roots and one more."""

import io
import re
import shutil
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, pkcs12

from rebatch.core.engines import ENGINES
from rebatch.core.errors import BadInput

OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", *(name for engine in ENGINES for name in engine.java_options))
PASSWORD = "changeit"  # the JDK's own: a trust store holds no secret

_STORE_NAMES = ("jssecacerts", "cacerts")
_JKS_MAGIC = b"\xfe\xed\xfe\xed"
_KEY_ENTRY = 1
_PROPERTY = re.compile(r"""(?<!\S)-D([\w.]+)=("[^"]*"|'[^']*'|\S*)""")


def properties(options: str) -> dict[str, str]:
    return {name: value.strip("\"'") for name, value in _PROPERTY.findall(options)}


def users_properties(env: Mapping[str, str]) -> dict[str, str]:
    return properties(" ".join(env.get(key, "") for key in OPTION_VARIABLES))


def usual_roots(program: str, env: Mapping[str, str], own: Mapping[str, str]) -> list[bytes]:
    """The certificates, as DER, that the command's JVM would trust without us. Empty if no JVM is found."""
    named = own.get("javax.net.ssl.trustStore")
    for path in [Path(named)] if named else _default_stores(program, env):
        if path.is_file():
            try:
                return _read_store(path.read_bytes(), own.get("javax.net.ssl.trustStorePassword", PASSWORD))
            except (OSError, ValueError, struct.error) as error:
                raise BadInput(
                    f"Java's trust store {path} cannot be read ({error}): name a JKS or PKCS12 file, and its password, "
                    "with -Djavax.net.ssl.trustStore and -Djavax.net.ssl.trustStorePassword in JAVA_TOOL_OPTIONS"
                ) from error
    return []


def _default_stores(program: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Those of the JVMs that a launcher would try: the one that is named, one beside it, and the one on the PATH."""
    beside = Path(program).with_name("java")
    homes = [Path(env[key]) for key in ("NXF_JAVA_HOME", "JAVA_HOME") if env.get(key)]
    if Path(program) == beside:
        homes = []
    javas = (beside, shutil.which("java", path=env.get("PATH")))
    for home in (*homes, *(Path(java).resolve().parent.parent for java in javas if java)):
        yield from (home / folder / name for folder in ("lib/security", "jre/lib/security") for name in _STORE_NAMES)


def _read_store(data: bytes, password: str) -> list[bytes]:
    if data.startswith(_JKS_MAGIC):
        return list(_read_jks(io.BytesIO(data[8:])))
    with warnings.catch_warnings(action="ignore"):  # of old roots that break today's rules for serial numbers
        try:
            store = pkcs12.load_pkcs12(data, None)
        except ValueError:
            store = pkcs12.load_pkcs12(data, password.encode())
    return [each.certificate.public_bytes(Encoding.DER) for each in store.additional_certs]


def _read_jks(stream: io.BytesIO) -> Iterator[bytes]:
    def number(layout: str) -> int:
        return int(struct.unpack(layout, stream.read(struct.calcsize(layout)))[0])

    for _ in range(number(">I")):
        kind = number(">I")
        stream.read(number(">H") + 8)  # its alias and date
        if kind == _KEY_ENTRY:
            stream.read(number(">I"))
        for position in range(number(">I") if kind == _KEY_ENTRY else 1):
            stream.read(number(">H"))  # "X.509"
            certificate = stream.read(number(">I"))
            if not position:
                yield certificate


def trust_store(certificates: Iterable[bytes]) -> bytes:
    """A PKCS12 file. A malformed root is left out, since it must not keep every command from running."""
    roots = []
    for certificate in certificates:
        with suppress(ValueError, x509.InvalidVersion), warnings.catch_warnings(action="ignore"):
            roots.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(certificate), None))
    return pkcs12.serialize_java_truststore(roots, BestAvailableEncryption(PASSWORD.encode()))
