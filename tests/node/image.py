"""The product's image, by the Containerfile's steps. RUN is a chroot: containers run only inside the guest."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpu_ledger import __version__
from scripts import ROOT

PRODUCT = f"localhost/gpu-ledger:{__version__}"
SHELL = "localhost/shell:1"  # the base alone, for workloads and as each pod's sandbox
_PATH = "/usr/sbin:/usr/bin"
_QUIET = os.environ | {"PIP_QUIET": "2"}
_FOR_PIP = ("etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt")


def _steps():
    lines = (ROOT / "Containerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def _matches(patterns):
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def inputs():
    """The files that the image is made from."""
    copied = (text.split()[:-1] for verb, text in _steps() if verb == "COPY" and not text.startswith("--from"))
    paths = (path for sources in copied for source in _matches(sources) for path in (source, *source.rglob("*")))
    files = sorted(path for path in paths if path.is_file() and path.suffix != ".pyc")
    return [Path(__file__), ROOT / "Containerfile", *files]


def build(base, archive):
    """Writes both images as `docker save` would, over the root file system in the tar file `base`."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        work = Path(folder)
        stage, added, config = _run_steps(base, work)
        subprocess.run(["tar", "-cf", work / "product.tar", "-C", stage, *added], check=True)
        os.link(base, work / "base.tar")
        images = [
            _describe(work, PRODUCT, ["base.tar", "product.tar"], config),
            _describe(work, SHELL, ["base.tar"], {"Cmd": ["/pause", "infinity"], "Env": [f"PATH={_PATH}"]}),
        ]
        (work / "manifest.json").write_text(json.dumps(images))
        files = sorted(path.name for path in work.iterdir() if path.is_file())
        subprocess.run(["tar", "-cf", archive, "-C", work, *files], check=True)


def _run_steps(base, work):
    """The last stage's folder, the paths that were copied into it, and its configuration."""
    for verb, text in _steps():
        if verb == "FROM":
            stage, added, config = work / (text.partition(" AS ")[2] or "last"), [], {}
            env = {"PATH": _PATH}
            stage.mkdir()
            subprocess.run(["tar", "-xf", base, "-C", stage], check=True)
            for name in _FOR_PIP:
                shutil.copyfile(f"/{name}", stage / name)
        elif verb == "COPY":
            *sources, target = text.split()
            if sources[0].startswith("--from="):
                sources = [work / sources[0].removeprefix("--from=") / sources[1].lstrip("/")]
            else:
                sources = _matches(sources)
            _copy(sources, stage / target.lstrip("/"))
            added.append(target.lstrip("/"))
        elif verb == "RUN":
            subprocess.run([shutil.which("chroot"), stage, "/bin/sh", "-c", text], env=_QUIET | env, check=True)
        elif verb == "ENV":
            env |= dict([text.split("=", 1)])
            config.setdefault("Env", []).append(text)
        elif verb in ("USER", "ENTRYPOINT", "CMD"):
            config[verb.title()] = text if verb == "USER" else json.loads(text)
        else:
            assert verb in ("ARG", "EXPOSE"), f"the Containerfile's {verb} is not understood here"
    return stage, added, config


def _copy(sources, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__") if source.parent == ROOT else None
            shutil.copytree(source, folder, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copy(source, folder)


def _describe(work, name, layers, config):
    digests = [f"sha256:{hashlib.sha256((work / layer).read_bytes()).hexdigest()}" for layer in layers]
    image = {
        "architecture": "amd64",
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    file = work / f"{len(layers)}.json"
    file.write_text(json.dumps(image))
    return {"Config": file.name, "RepoTags": [name], "Layers": layers}
