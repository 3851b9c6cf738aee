"""Secrets in configuration files: each is found, and nothing that stands beside it is."""

import base64
import json
import textwrap
import time
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st

from pudica.lab.inputs.options import SearchOptions
from pudica.lab.inputs.sought import load_sought
from pudica.validators.errors import InputError
from support.keys import certificate, private_bytes
from support.scans import KEY, P, noise
from support.secret_files import b64, held, read

S, OTHER, ODD = "Tr0ub4dor-xK9", "n0t-the-S4me-1", "p@ss/w:rd#9&<x"
HOST, USER = "db.internal.example.org", "application-account"
TOKEN = b64(noise(27, 3)).replace("+", "a").replace("/", "b")
COMMIT = noise(20, 4).hex()
PEM = private_bytes(KEY).decode()
CERTIFICATE = certificate(KEY).public_bytes(Encoding.PEM).decode()

SECRET = f"""\
apiVersion: v1
kind: Secret
metadata:
  name: {USER}
data:
  username: {b64(USER)}
  host: {b64(HOST)}
"""
FILES = {
    "second.json": json.dumps({"port": 8080, "host": HOST, "password": S}),
    "nested.json": json.dumps({"dbs": [{"user": USER, "Password": S}]}, indent=2),
    "beside.json": json.dumps({"kty": "oct", "k": TOKEN, "kid": COMMIT, "password": S}),
    "twice.json": f'{{"password": "{S}",\n"password": "{OTHER}"}}',
    "lines.jsonl": f'{{"host": "{HOST}"}}\n{{"apiKey": "{S}"}}\n',
    "comments.json": f'{{\n// the database\n"Db": {{"Password": "{S}",}},\n}}',
    "docker.json": json.dumps({"auths": {HOST: {"auth": b64(f"{USER}:{S}")}}}),
    "dotnet.json": json.dumps({"Main": f"Server={HOST};User Id={USER};Password={S};Pooling=true"}),
    "inside.json": json.dumps({"SecretString": json.dumps({"host": HOST, "password": S})}),
    "arguments.json": json.dumps({"args": ["--host", HOST, "--password", S]}),
    "header.json": json.dumps({"headers": {"Authorization": f"Basic {b64(f'{USER}:{S}')}"}}),
    "group.json": json.dumps({"api_keys": {"billing": S}, "commit": COMMIT}),
    "list.json": json.dumps({"passwords": [OTHER, S], "client_id": COMMIT}),
    "pair.yaml": f"env:\n- name: DB_HOST\n  value: {HOST}\n- name: DB_PASSWORD\n  value: {S}\n",
    "compose.yml": f"db:\n  environment:\n    - MYSQL_USER={USER}\n    - MYSQL_ROOT_PASSWORD={S}\n",
    "command.yml": f"redis:\n  command: redis-server --bind {HOST} --requirepass {S}\n",
    "java.yml": f"env:\n  - JAVA_OPTS=-Ddb.host={HOST} -Ddb.password={S} -Xmx1g\n",
    "default.yml": f"spring:\n  password: ${{DB_PASSWORD:{S}}}\n  user: ${{DB_USER:{USER}}}\n",
    "documents.yaml": f"host: {HOST}\n---\npassword: {OTHER}\npassword: '{S}'\n...\n",
    "anchor.yaml": f"shared: &pw {S}\ndb: {{host: {HOST}, password: *pw}}\n",
    "block.yaml": f"host: {HOST}\ntoken: |\n  {S}\n",
    "reference.yaml": f"password: {S}\nsecretKeyRef:\n  name: {HOST}\n  key: {USER}\n",
    "secret.yaml": f"{SECRET}  anything: {b64(S)}\n",
    "secret-url.yaml": f"{SECRET}  url: {b64(f'postgres://{USER}:{S}@{HOST}/app')}\n",
    "secret-file.yaml": SECRET
    + f"  app.ini: {b64(f'[db]{chr(10)}host={HOST}{chr(10)}pass={S}')}\n",
    "map.yaml": f"data:\n  app.properties: |\n    db.host={HOST}\n    db.password={S}\n",
    "app.toml": f'[db]\nhost = "{HOST}"\nusers = [{{name = "{USER}", password = \'{S}\'}}]\n',
    "element.xml": f"<s xmlns='urn:x'>\n<user>{USER}</user>\n<password>\n {S}\n</password></s>",
    "attribute.xml": f'<?xml version="1.0" encoding="UTF-8"?>\n<u name="{USER}" password="{S}"/>',
    "web.config": f'<a>\n<add key="Host" value="{HOST}"/><add key="DbPassword" value="{S}"/></a>',
    "site.xml": f"<c><property><name>db.pw</name><value><![CDATA[{S}]]></value></property></c>",
    "entry.xml": f'<p><entry key="host">{HOST}</entry><entry key="password">{S}</entry></p>',
    "entity.xml": f'<!DOCTYPE a [<!ENTITY pw "{S}">]><a><password>&pw;</password></a>',
    "app.plist": f"<plist><dict><key>Password</key><string>{S}</string></dict></plist>",
    "app.ini": f"top = 1\n[db]\nhost = {HOST}\n  password = {S} ; ours\n[db]\npassword: {OTHER}\n",
    "my.cnf": f'[client]\nskip-ssl\nuser={USER}\npassword="{S}"\n!includedir /etc/mysql\n',
    "redis.conf": f"bind {HOST}\nsave 900 1\nrequirepass {S}\n",
    "app.properties": f"db.user {USER}\n! note\ndb.password: {S[:5]}\\\n   {S[5:]}\n",
    "jdbc.properties": f"url=jdbc:postgresql://{HOST}/app?user={USER}&password={S}\n",
    "server.properties": f"url=jdbc:sqlserver://{HOST}:1433;user={USER};password={{{S}}}\n",
    ".env": f"export DB_HOST={HOST}\nexport PGPASSWORD='{S}' # ours\nSORT_KEY={USER}\n",
    ".env.production": f"DATABASE_URL=postgres://{USER}:{S}@{HOST}:5432/app\n",
    "prod.env": f"DSN={USER}:{S}@tcp({HOST}:3306)/app\nAUTH_URL=https://{HOST}/{COMMIT}\n",
    "libpq.env": f'DSN="host={HOST} user={USER} password={S} sslmode=require"\n',
    "named.env": f"DB_SECRET=redis://:{S}@{HOST}/0\nPASSWORD_FILE=/run/{USER}\n",
    "variable.env": f"WORD={S}\nURL=amqp://{USER}:${{WORD}}@{HOST}\n",
    "long.env": "".join(f"# option {n}\nOPT_{n}=1\n" for n in range(400)) + f"API_KEY={S}\n",
    "credentials": f"[default]\naws_access_key_id = {COMMIT}\naws_secret_access_key = {S}\n",
    "unnamed": json.dumps({"port": 1, "host": HOST, "password": S}),
    "url.txt": f"https://{USER}:{S}@{HOST}\n",
    ".netrc": f"machine {HOST}\n  login {USER}\n  password {S}\n",
    ".pgpass": f"{HOST}:5432:*:{USER}:{S}\n",
    "settings.py": f'DB = {{"PORT": 5432, "HOST": "{HOST}", "PASSWORD": "{S}"}}\nDEBUG = False\n',
    "bare.json": f"{S}\n",
    "short.conf": f"requirepass {S}\n",
    "bare.yaml": f"# ours\n{S}\n",
    "bare.env": f"{S}\n",
    "mysql.yml": f"test: [CMD, mysqladmin, -h, {HOST}, -u{USER}, -p{S}]\n",
    "redis-cli.yml": f"test: redis-cli -h {HOST} -a '{S}' ping\n",
    "curl.env": f"PING=curl -s -u {USER}:{S} https://{HOST}/\n",
    "login.env": f"BASIC_AUTH={USER}:{S}\n",
    "login.txt": f"admin:{S}\n",
    "oracle.env": f"DSN=scott/{S}@{HOST}:1521/app\n",
    "azure.env": f"URL=postgres://{USER}@server:{S}@{HOST}/app\n",
    "several.env": f"API_KEYS={OTHER},{S}\n",
    "owners.yaml": f"secrets:\n  database: {S}\n  user: {USER}\ntokens:\n- server: {USER}\n",
    "jaas.properties": f'jaas.config=a.Login required username="{USER}" password="{S}";\n',
    "web.xml": f"<p><param-name>dbPassword</param-name><param-value>{S}</param-value></p>",
    "wp-config.php": f"define( 'DB_USER', '{USER}' );\ndefine( 'DB_PASSWORD', '{S}' );\n",
    "Dockerfile": f"ENV DB_HOST {HOST}\nENV DB_PASSWORD {S}\n",
    "app.service": f'[Service]\nEnvironment="DB_USER={USER}" "DB_PASSWORD={S}"\n',
    "logins.csv": f"host,username,password,remark\n{HOST},{USER},{S},\n",
    "rsa.xml": f"<RSAKeyValue><Modulus>{COMMIT}</Modulus><Password>{S}</Password></RSAKeyValue>",
    "crypto.json": json.dumps({"crypto": {"kdf": "scrypt", "cipher": "aes"}, "password": S}),
    "userlist.txt": f'"app" "{S}"\n',
}
BESIDE = "\0".join([HOST, USER, COMMIT, "DB_PASSWORD", "[default]", f"{HOST}:5432/app"])


def values(key):
    return {secret.value.strip() for secret in key.secrets if secret.density > 0.01}


@pytest.mark.parametrize("name", FILES)
def test_the_secret_is_found_and_its_neighbours_are_not(folder, name):
    key = read(folder, name, FILES[name])
    assert held(key, S, BESIDE) == [True, False]
    assert S not in f"{key.fields} {key.gaps} {[secret.part for secret in key.secrets]}"
    assert (OTHER.encode() in values(key)) == (OTHER in FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_save_a_file_gives_the_same(folder, name):
    text = FILES[name]
    clean = read(folder, name, text)
    saved = [text.replace("\n", "\r\n"), text.replace("\n", "\r"), f"\n{text}\n\n", text.rstrip()]
    saved += [text.encode("utf-8-sig"), text.encode("utf-16")]
    saved += [textwrap.indent(text, "  ")] if "---" not in text else []
    for key in [*(read(folder, name, data) for data in saved), read(folder, name.upper(), text)]:
        assert (values(key), key.fields, len(key.gaps)) == (
            values(clean),
            clean.fields,
            len(clean.gaps),
        )


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        ("a.env", f"URL=mysql://me:{quote(ODD, safe='')}@{HOST}/db", ODD),
        ("a.env", f"URL=mysql://me:{ODD}@{HOST}/db", ODD),
        ("a.env", f"ODBC=\"Pwd='a;b=c{S}';Server={HOST}\"", f"a;b=c{S}"),
        ("a.yaml", f"env:\n- PASSWORD=ab;cd={S}", f"ab;cd={S}"),
        ("a.xml", "<password>p@ss/w:rd#9&amp;&lt;x</password>", ODD),
        ("a.json", json.dumps({"password": "Grüße-aus-Köln9"}), "Grüße-aus-Köln9"),
        ("a.ini", "[db]\npassword=Grüße-aus-Köln9\nx=1".encode("latin-1"), "Grüße-aus-Köln9"),
        ("a.ini", "[db]\npassword=50%off%(x)s!", "50%off%(x)s!"),
        ("a.json", '{"password": 83920174655}', "83920174655"),
        ("a.yaml", "password: 0123456701", "0123456701"),
        ("a.yaml", "password: 0123456701", str(0o123456701)),
        ("a.yaml", "password: 12345678e90", "12345678e90"),
        ("a.yaml", "password: 1_234_567.50", "1_234_567.50"),
        ("a.yaml", "password: !bang-First9", "!bang-First9"),
        ("a.yaml", "password: *star-First9", "*star-First9"),
        ("a.yaml", f"{{{{ if x }}}}\npassword: {S}\n{{{{ end }}}}", S),
        ("a.yaml", f"{{{{- if x }}}}\n- name: DB_PASSWORD\n  value: {S}\n{{{{- end }}}}", S),
        ("a.json", f'{{"port": 1, "password": "{S}", "cut', S),
        ("a.json", json.dumps({"blob": TOKEN}), TOKEN),
        ("a.json", json.dumps({"tokens": {TOKEN: "alice"}}), TOKEN),
        ("a.json", json.dumps({"key": list(noise(32, 5))}), noise(32, 5)),
        ("a.env", f"HOOK=https://{HOST}/services/{TOKEN}", TOKEN),
        ("a.env", f"ID=ghp_{TOKEN}", TOKEN),
        ("a.yaml", f"{SECRET}  aes: {b64(noise(16, 6))}", noise(16, 6)),
        ("keys.csv", f"id,key\n1,{TOKEN}\n", TOKEN),
        ("tsig.key", f'key "a" {{\n secret "{b64(noise(32))}";\n}};', noise(32)),
        ("password.txt", "abc=def-123", "abc=def-123"),
        ("a.env", 'PASSWORD="Tr0ub\\$dor-xK9"', "Tr0ub$dor-xK9"),
        ("a.yaml", "password: Tr0ub$$dor-xK9", "Tr0ub$dor-xK9"),
        ("a.ini", "[db]\npassword=Tr0ub%%dor-xK9", "Tr0ub%dor-xK9"),
        ("a.env", f"TOTP_SECRET={base64.b32encode(noise(20, 7)).decode()}", noise(20, 7)),
    ],
    ids=range(31),
)
def test_awkward_values(folder, name, text, secret):
    key = read(folder, name, text)
    assert held(key, secret, BESIDE) == [True, False]
    assert TOKEN not in f"{key.fields} {key.gaps} {[secret.part for secret in key.secrets]}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({"private_key": PEM, "password": S, "private_key_id": COMMIT})),
        ("a.yaml", f"tls: |\n{textwrap.indent(PEM, '  ')}password: {S}\n"),
        ("a.yaml", f"{SECRET}  tls.key: {b64(PEM)}\n  password: {b64(S)}\n"),
        ("a.env", f"KEY={PEM}PASSWORD={S}\n"),
        ("a.env", f'KEY="{PEM}"\nPASSWORD={S}\n'),
        ("a.ini", f"[tls]\nkey = {PEM}password = {S}\n"),
        ("a.toml", f'key = """\n{PEM}"""\npassword = "{S}"\n'),
        ("a.xml", f"<a><key>{PEM}</key><password>{S}</password></a>"),
        ("a.properties", "key=" + PEM.strip().replace("\n", "\\n\\\n") + f"\npassword={S}"),
        ("a.ovpn", f"<key>\n{PEM}</key>\npassword = {S}\n"),
    ],
    ids=range(10),
)
def test_a_private_key_and_a_password_both_count(folder, name, text):
    key = read(folder, name, text)
    assert len(key.private) == 1
    assert held(key, P, S, BESIDE + PEM[:360]) == [True, True, False]


@pytest.mark.parametrize(
    ("names", "is_secret"),
    [
        ("PGPASSWORD rootpw masterauth apikey1 clientSecret SECRET_KEY_BASE secret_id", True),
        ("PASSWORD_DB API_KEY_PROD auth_code keydata PUBLIC_API_KEY SITE_TOKEN", True),
        ("author keyboard bypass_list monkey sort_key existingSecret secretName", False),
        ("PASSWORD_FILE token_type AUTH_USER auth_backend KEY_ID publicKey site_key", False),
    ],
)
def test_names(folder, names, is_secret):
    document = {"token": OTHER, **dict.fromkeys(names.split(), S)}
    taken = read(folder, "a.json", json.dumps(document)).fields[1:]
    assert taken == (names.split() if is_secret else [])


THREE = json.dumps({"db": {"password": S}, "api_key": OTHER, "motto": "ever onwards 77"})


def test_field_selects_a_secret_and_adds_any_other(folder):
    memories = (S, OTHER, "ever onwards 77")
    assert read(folder, "a.json", THREE).fields == ["db.password", "api_key"]
    for name in ("password", "DB.Password", "db"):
        selected = read(folder, "a.json", THREE, name)
        assert held(selected, *memories) == [True, False, False]
        assert selected.fields == ["db.password"]
        assert "api_key" in selected.gaps[0]
    assert held(read(folder, "a.json", THREE, "motto"), *memories) == [True, True, True]
    assert held(read(folder, "a.json", THREE, "motto", "db"), *memories) == [True, False, True]


def test_field_takes_the_password_of_a_url_and_decodes_a_kubernetes_secret(folder):
    key = read(folder, "a.env", FILES[".env.production"], "database_url")
    assert held(key, S, BESIDE) == [True, False]
    assert held(read(folder, "a.yaml", SECRET, "username"), USER, HOST) == [True, False]


def test_a_field_must_be_in_one_of_the_files(folder):
    (folder / "a.json").write_text(THREE)
    (folder / "key.pem").write_text(PEM)
    keys = [folder / "key.pem", folder / "a.json"]
    assert len(load_sought(SearchOptions(keys=keys, fields=["motto"]))) == 2
    with pytest.raises(InputError, match="--field number 2 matches no field") as refusal:
        load_sought(SearchOptions(keys=keys, fields=["motto", S]))
    assert S not in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("hunter2", "too short"),
        ("1234", "too short"),
        ("postgres", "too common"),
        ("${ELSEWHERE}", "reference"),
        ("/run/secrets/database", "reference"),
        ("ENC[AES256_GCM,data:abcdefgh,type:str]", "encrypted"),
    ],
)
def test_a_secret_that_cannot_be_searched_is_named(folder, value, why):
    alone = {"user": "postgres", "password": value, "use_token": True, "max_tokens": 5}
    (gap,) = read(folder, "a.json", json.dumps({**alone, "token": S})).gaps
    assert "password" in gap and why in gap and value not in gap
    with pytest.raises(InputError, match=f"{why}.*--field"):
        read(folder, "a.json", json.dumps(alone))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.env", f"DB_HOST={HOST}\nGIT_COMMIT={COMMIT}\nPUBLIC_KEY={TOKEN}\n"),
        ("a.env", f"DB_HOST={HOST}"),
        ("a.json", "{}"),
        ("a.env", "PASSWORD=\n"),
        ("a.json", json.dumps({"author": USER, "image": f"app:1@sha256:{COMMIT}"})),
        ("a.json", json.dumps({"key": CERTIFICATE})),
        ("a.json", f'{{"motto": "{S}" oops'),
        ("a.yaml", f"motto: [{S}\nb: }}"),
        ("a.toml", f"motto = {S}\n"),
        ("a.xml", f"<a><motto>{S}</b>"),
    ],
    ids=range(10),
)
def test_a_file_without_a_secret_is_refused_and_never_quoted(folder, name, text):
    with pytest.raises(InputError, match="--field") as refusal:
        read(folder, name, text)
    assert S not in str(refusal.value)
    assert refusal.value.__context__ is None


def test_a_file_that_its_parser_refuses_says_so(folder):
    (gap,) = read(folder, "a.yaml", f"password: {S}\nb: [\n").gaps
    assert "not valid YAML" in gap


def test_a_name_that_is_a_secret_is_hidden(folder):
    document = {"password": "opensesame", "opensesame": {"token": S}, TOKEN: {"token": OTHER}}
    key = read(folder, "a.json", json.dumps(document))
    assert key.fields == ["password", "(hidden).token"]
    assert read(folder, "a.yaml", f"password: myhiddenpass={S}").fields == ["password"]


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
ENTITIES = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(12))
BOMBS = {
    "aliases.yaml": f"a0: &a0 x\n{ALIASES}",
    "loop.yaml": "a: &a [*a]\n",
    "deep.yaml": "a: " + "[" * 500,
    "deep.json": "[" * 100_000,
    "deep.toml": "a = " + "[" * 100_000,
    "dotted.toml": "a." * 100_000 + "a = 1",
    "deep.xml": "<a>" * 50_000 + "</a>" * 50_000,
    "entities.xml": f'<!DOCTYPE a [<!ENTITY a0 "x">{ENTITIES}]><a>&a12;</a>',
    "external.xml": '<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><password>&x;</password>',
    "variables.env": f"A={'x' * 50_000}\nB={'${A}' * 50_000}\n",
    "many.env": "".join(f"PASSWORD_{n}={S}{n}\n" for n in range(2501)),
}


@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused_quickly(folder, name):
    started = time.process_time()
    with pytest.raises(InputError, match=r"more than|itself|entities"):
        read(folder, name, BOMBS[name])
    assert time.process_time() - started < 10


@given(name=st.sampled_from(sorted(FILES.keys() - {"long.env"})), data=st.data())
def test_a_damaged_file_is_read_or_refused(folder, name, data):
    text = FILES[name]
    at = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text("\"'\\{}[]<>:=;,#&*!%$@\n\0 aé", max_size=4))
    try:
        assert read(folder, name, text[:at] + junk + text[at + 2 :]).secrets
    except InputError as error:
        assert S not in str(error)
