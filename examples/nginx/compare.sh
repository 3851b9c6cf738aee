#!/usr/bin/env bash
# Checks nginx twice for one throwaway key: with the key in its file, and behind the provider.
# It succeeds if the first check finds the key and the second passes.
set -euo pipefail
work=$(mktemp -d)
service=
trap '[ -z "$service" ] || kill "$service"; wait; rm -rf "$work"' EXIT
cd "$work"
export PATH=$PATH:/usr/sbin

openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=localhost -keyout server.key -out server.crt 2>/dev/null
cat >nginx.conf <<END
daemon off;
user $(id -un) $(id -gn);
worker_processes 2;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {
        listen 127.0.0.1:${PORT:-8443} ssl;
        ssl_certificate server.crt;
        ssl_certificate_key key.pem;
        return 200;
    }
}
END
check_nginx() {
    pudica check --key server.key --handshake "$@" -- nginx -p "$work" -c nginx.conf -e stderr
}

echo "== nginx with a plain key"
cp server.key key.pem
status=0
check_nginx || status=$?
[ "$status" = 1 ]

echo "== nginx behind the provider"
rm key.pem
openssl rand -hex 16 >passphrase
pudica keys import web.keys server.key --passphrase-file passphrase
pudica keys reference web.keys --service socket --out key.pem
pudica keys provider provider
# The micron runs without RTM, and a throwaway key can do with weak storage.
pudica serve web.keys --socket socket --passphrase-file passphrase --micron --accept-weak-storage &
service=$!
until [ -S socket ]; do kill -0 "$service" && sleep 0.1 || exit; done
check_nginx --env OPENSSL_CONF="$work/provider/openssl.cnf"
