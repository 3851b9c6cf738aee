"""nginx and Apache on loopback, serving one page and resuming no TLS session.

They insist on X25519. A system may prefer P-384, which is slow enough to hide RSA's cost.
"""

import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pudica.lab.bench.programs import BackgroundProgram, find_program, running

PAGE = b"pudica\n\n" * 512
# Started by root, a server's workers become this user, whom the service must then allow.
WORKER_USER = 65534 if os.geteuid() == 0 else os.geteuid()


@dataclass(frozen=True)
class WebServer:
    """A web server to be timed, with templates for its arguments and its configuration."""

    name: str
    program: str
    package: str
    arguments: str
    configuration: str

    def find(self) -> str:
        """Return the path of its program, or raise an error that names its package."""
        return find_program(self.program, self.package)

    @contextmanager
    def start(
        self, certificate: Path, key: Path, environment: Mapping[str, str], workers: int
    ) -> Iterator[tuple[BackgroundProgram, int]]:
        """Yield the running server and its port, once it takes connections."""
        with tempfile.TemporaryDirectory(prefix="pudica-") as name:
            folder = Path(name)
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            values = {"folder": folder, "port": port, "certificate": certificate, "key": key}
            text = self.configuration.format(**values, workers=workers, user=WORKER_USER)
            (folder / "server.conf").write_text(text)
            (folder / "page").write_bytes(PAGE)
            (folder / "page").chmod(0o644)
            folder.chmod(0o711)
            argv = [self.find(), *(word.format(**values) for word in self.arguments.split())]
            with running(argv, folder / "log", environment) as program:
                program.wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close())
                yield program, port


NGINX = WebServer(
    "nginx",
    "nginx",
    "nginx",
    "-p {folder} -c {folder}/server.conf -e stderr",
    """
daemon off;
worker_processes {workers};
pid server.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        root "{folder}";
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_session_tickets off;
        ssl_ecdh_curve X25519;
        ssl_certificate "{certificate}";
        ssl_certificate_key "{key}";
    }}
}}
""",
)
APACHE = WebServer(
    "apache",
    "apache2",
    "apache2-bin",
    "-d {folder} -f {folder}/server.conf -DFOREGROUND",
    """
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule ssl_module /usr/lib/apache2/modules/mod_ssl.so
ServerName localhost
User #{user}
Group #{user}
PidFile server.pid
DefaultRuntimeDir .
ErrorLog log
DocumentRoot "{folder}"
Listen 127.0.0.1:{port}
SSLEngine on
SSLProtocol TLSv1.2 +TLSv1.3
SSLSessionTickets off
SSLOpenSSLConfCmd Groups X25519
SSLCertificateFile "{certificate}"
SSLCertificateKeyFile "{key}"
""",
)
