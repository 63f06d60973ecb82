"""Self-signed certificates for loopback."""

import subprocess

from scripts.fetch_tools import find


def certificate(folder, name="gpu-ledger"):
    """The files of a Kubernetes TLS Secret."""
    folder.mkdir(exist_ok=True)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt -days 1"
    names = "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"
    subprocess.run([find("openssl"), *request.split(), *names], cwd=folder, check=True, capture_output=True)
    return {key: (folder / key.replace("ca.", "tls.")).read_bytes() for key in ("tls.crt", "tls.key", "ca.crt")}
