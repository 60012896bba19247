"""The trust store that a JVM is given."""

import ssl

from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from rebatch.gateway.certificate import new_certificate
from rebatch.gateway.jvm import PASSWORD, trust_store


def test_a_malformed_root_does_not_cost_the_others():
    sound = ssl.PEM_cert_to_DER_cert(new_certificate().pem.decode())
    store = pkcs12.load_pkcs12(trust_store([sound[:-9], sound]), PASSWORD.encode())
    assert [each.certificate.public_bytes(Encoding.DER) for each in store.additional_certs] == [sound]
