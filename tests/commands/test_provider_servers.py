"""The provider under Debian's web servers."""

import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from pudica.lab.bench.web_servers import APACHE, NGINX, PAGE, WORKER_USER
from pudica.targets.keys.labkeys import LabKeys
from pudica.validators.errors import PudicaError
from support.keys import seeded_key
from support.providers import site_of
from support.tools import children_of, wait_until

pytestmark = pytest.mark.needs("aesni")


@pytest.fixture(scope="module")
def keys():
    return LabKeys.of({"k": seeded_key(2048), "small": seeded_key(1024)})


@pytest.fixture
def site(keys, folder):
    folder.chmod(0o711)
    with site_of(keys, folder, flags=[f"--allow-user={WORKER_USER}"]) as running:
        yield running


def fetch(port, version=ssl.TLSVersion.TLSv1_3, ciphers="ECDHE"):
    """The client checks the handshake's signature, though not the certificate's issuer."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(ciphers)
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as connection:
        connection.sendall(b"GET /page HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2]


def operations(site):
    with site.service.connect() as client:
        return client.statistics().operations


@pytest.mark.parametrize(
    ("server", "reload"),
    [(NGINX, signal.SIGHUP), (APACHE, signal.SIGUSR1)],
    ids=["nginx", "apache"],
)
def test_web_servers(site, server, reload):
    files = site.folder / "k.crt", site.folder / "k.ref"
    with server.start(*files, site.environment, workers=2) as (program, port):
        assert fetch(port) == PAGE
        for ciphers in ("ECDHE", "kRSA"):  # one signs, the other decrypts
            assert fetch(port, ssl.TLSVersion.TLSv1_2, ciphers) == PAGE
        client = f"s_client -connect 127.0.0.1:{port} -tls1_2 -sigalgs RSA+SHA384"
        assert b"Peer signature type: RSA\n" in site.openssl(client)
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(fetch, [port] * 40)) == [PAGE] * 40
        assert operations(site) == 44

        site.service.__exit__()
        with pytest.raises(ssl.SSLError):
            fetch(port)
        if server is NGINX:  # Apache logs it only at the level "info"
            wait_until(lambda: "pudica: key 'k'" in program.log.read_text())
        site.service.restart()
        assert [fetch(port) for _ in range(8)] == [PAGE] * 8

        workers = set(children_of(program.process.pid))
        program.process.send_signal(reload)
        wait_until(lambda: not workers & set(children_of(program.process.pid)))
        assert fetch(port) == PAGE
        assert operations(site) == 9


def test_nginx_refuses_a_certificate_for_another_key(site):
    files = site.folder / "k.crt", site.folder / "small.ref"
    with pytest.raises(PudicaError, match="mismatch"), NGINX.start(*files, site.environment, 1):
        pass
