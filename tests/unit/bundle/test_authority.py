import ssl
import subprocess

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings.downloads import certificates


@pytest.fixture(scope="module")
def pair():
    """A key, and then its certificate."""
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=site -keyout - -out -"
    text = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    at = text.index("-----BEGIN CERTIFICATE")
    return text[:at], text[at:]


def test_every_way_to_save_a_certificate_gives_it_alone(pair):
    key, pem = pair
    windows = pem.replace("\n", "\r\n")
    forms = [
        (key + pem).encode(),
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        ssl.PEM_cert_to_DER_cert(pem),
    ]
    assert set(map(certificates, forms)) == {pem}
    assert certificates((pem * 2).encode()) == pem * 2


def test_a_file_without_one_is_refused(pair):
    for data in (b"", pair[0].encode(), pair[1][:200].encode()):
        with pytest.raises(ssl.SSLError):
            certificates(data)
