"""Follows docs/containers.md against a real API server, and stands in for the kubelet."""

import base64
import json
import re
import shlex
import unittest

from machine import REPO, Machine, blocks, until

DOCKERFILE = (REPO / "deploy/Dockerfile").read_text().replace("\\\n", "")
TEAM = "cd /checkout/team\n"
CLUSTER = """
ln -sf /opt/kubernetes/bin/kubectl /usr/local/bin/
mount -t tmpfs tmpfs /root
mkdir /run/cluster && cd /run/cluster
openssl genrsa -out accounts.key 2048
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
systemd-run /opt/kubernetes/bin/etcd --data-dir /run/cluster/etcd \
  --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380
systemd-run --same-dir /opt/kubernetes/bin/kube-apiserver --etcd-servers http://127.0.0.1:2379 \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
  --cert-dir . --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24 \
  --service-account-issuer https://localhost --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key
kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
kubectl config set-credentials test --token "$token"
kubectl config set-context test --cluster test --user test
kubectl config use-context test
"""


def guide(heading):
    (block,) = blocks("containers.md", heading)
    return block


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


class BuildContext(unittest.TestCase):
    def test_it_holds_what_the_build_reads(self):
        rules = (REPO / ".dockerignore").read_text().split()
        copies = [line for line in instructions("COPY") if "--from" not in line]
        sources = [name for line in copies for name in line.split()[:-1]]
        self.assertCountEqual(rules, ["*", *(f"!{name}" for name in sources)])
        needed = [REPO / name for name in sources] + list(REPO.glob("build.rs"))
        for file in REPO.glob("src/**/*.rs"):
            names = re.findall(r'include_(?:str|bytes)!\(\s*"(.*?)"', file.read_text())
            needed += [(file.parent / name).resolve() for name in names]
        for path in needed:
            self.assertTrue(path.exists(), path)
            self.assertIn(path.relative_to(REPO).parts[0], sources, path)

    def test_it_builds_with_the_projects_rust(self):
        version = instructions("FROM")[0].split(":")[1].split("-")[0]
        self.assertIn(f'rust-version = "{version}"', (REPO / "Cargo.toml").read_text())


class Kubernetes(Machine):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install_binary()
        cls.sh(CLUSTER)
        until("the API server", lambda: cls.works("kubectl get --raw /readyz"))
        cls.sh(f"cd /checkout\n{guide('Configure')}{guide('Deploy')}")
        # A controller would make this.
        cls.sh("kubectl -n team create serviceaccount default")
        cls.pod = cls.get("deployment", "mcp-on-demand")["spec"]["template"]["spec"]
        (cls.container,) = cls.pod["containers"]

    @classmethod
    def get(cls, kind, name):
        return json.loads(cls.sh(f"kubectl -n team get {kind} {name} -o json"))

    def test_the_base_passes_a_dry_run(self):
        self.sh("kubectl create namespace base")
        self.sh("kubectl label ns base pod-security.kubernetes.io/warn=restricted")
        made = self.sh(
            "kubectl -n base apply -k /checkout/deploy/kubernetes -o name"
            " --dry-run=server --validate=strict --warnings-as-errors"
        )
        self.assertCountEqual(
            [name.split("/")[0] for name in made.split()],
            [
                "configmap",
                "secret",
                "service",
                "persistentvolumeclaim",
                "deployment.apps",
            ],
        )

    def test_the_pod_is_admitted_as_restricted(self):
        def admit(spec):
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
            create = "kubectl -n team create --dry-run=server -f -"
            return self.attempt(create, stdin=json.dumps(pod | {"spec": spec}))

        done = admit(self.pod)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        refused = admit(self.pod | {"securityContext": {}})
        self.assertIn('forbidden: violates PodSecurity "restricted', refused.stderr)

    def test_the_service_leads_to_the_pod(self):
        service = self.get("service", "mcp-daemon")["spec"]
        template = self.get("deployment", "mcp-on-demand")["spec"]["template"]
        self.assertEqual(service["selector"], template["metadata"]["labels"])
        self.assertEqual(self.port(service["ports"][0]["targetPort"]), 9876)
        self.assertEqual(
            self.container["image"], "registry.example.com/mcp-on-demand:1.0.0"
        )

    def port(self, name):
        return {p["name"]: p["containerPort"] for p in self.container["ports"]}[name]

    def project(self, volume):
        """Fills a volume as the kubelet does: links, through ..data, to a folder it swaps."""
        if source := volume.get("configMap"):
            files = self.get("configmap", source["name"])["data"]
        else:
            source = volume["secret"]
            data = self.get("secret", source["secretName"])["data"]
            files = {name: base64.b64decode(data[name]).decode() for name in data}
        top = f"/volumes/{volume['name']}"
        folder = self.sh(
            f"cd {top}; new=$(mktemp -d ..XXXX); chmod g+rx $new; echo $new"
        )
        for name, text in files.items():
            self.write(f"{top}/{folder}/{name}", text)
            self.sh(f"cd {top}; chmod {source['defaultMode']:o} {folder}/{name}")
            self.sh(f"cd {top}; [ -L {name} ] || ln -s ..data/{name} .")
        self.sh(f"cd {top}; ln -s {folder} ..new; mv -T ..new ..data")

    def lay_out_pod(self):
        """Writes a unit that runs the image's command as the pod describes."""
        security = self.pod["securityContext"]
        user, group = security["runAsUser"], security["runAsGroup"]
        self.assertEqual(instructions("USER"), [f"{user}:{group}"])
        self.assertTrue(self.container["securityContext"]["readOnlyRootFilesystem"])
        self.sh(next(line for line in instructions("RUN") if "useradd" in line))
        command = json.loads(*instructions("ENTRYPOINT")) + json.loads(
            *instructions("CMD")
        )
        lines = [
            "[Service]",
            f"ExecStart={shlex.join(command)}",
            f"User={user}",
            f"Group={group}",
            f"WorkingDirectory={instructions('WORKDIR')[-1]}",
            f"Environment={' '.join(instructions('ENV'))} MCP_ON_DEMAND_HOST=127.0.0.1",
            f"TimeoutStopSec={self.pod['terminationGracePeriodSeconds']}",
            "KillMode=mixed",
            "ProtectSystem=strict",
            "CapabilityBoundingSet=",
            "NoNewPrivileges=yes",
        ]
        for volume in self.pod["volumes"]:
            self.sh(
                f"install -d -m 2775 -g {security['fsGroup']} /volumes/{volume['name']}"
            )
            if "configMap" in volume or "secret" in volume:
                self.project(volume)
        for mount in self.container["volumeMounts"]:
            key = "BindReadOnlyPaths" if mount.get("readOnly") else "BindPaths"
            lines.append(f"{key}=/volumes/{mount['name']}:{mount['mountPath']}")
        self.write("/etc/systemd/system/pod.service", "\n".join(lines))

    def probe(self, name):
        get = self.container[name]["httpGet"]
        headers = [f"-H{h['name']}: {h['value']}" for h in get["httpHeaders"]]
        url = f"{get['scheme']}://127.0.0.1:{self.port(get['port'])}{get['path']}"
        return shlex.join(["curl", "-fsSk", *headers, url])

    def start_pod(self):
        self.sh("systemctl start pod")
        probe = self.probe("startupProbe")
        alive = "systemctl is-active pod"
        until("the pod", lambda: self.sh(alive) and self.works(probe))

    def test_the_daemon_runs_as_the_pod_would(self):
        self.lay_out_pod()
        self.start_pod()
        for name in "readinessProbe", "livenessProbe":
            self.assertEqual(json.loads(self.sh(self.probe(name)))["status"], "ok")
        # Nothing forwards a port here.
        self.assertIn("hi", self.sh(TEAM + guide("Call it").replace("19876", "9876")))
        health = (
            f"{TEAM}curl -fsS --cacert tls.crt --resolve mcp-daemon:9876:127.0.0.1"
            " https://mcp-daemon:9876/health"
        )
        self.sh(health)

        (renew,) = re.findall(r"openssl req.*?tls\.crt", guide("Configure"), re.DOTALL)
        self.sh(TEAM + renew)
        self.assertFalse(self.works(health))
        self.sh(
            f"{TEAM}kubectl -n team create secret tls mcp-on-demand-tls --cert tls.crt"
            " --key tls.key --dry-run=client -o json | kubectl replace -f -"
        )
        self.project(next(v for v in self.pod["volumes"] if v["name"] == "tls"))
        until("the new certificate", lambda: self.works(health))

        self.sh("systemctl stop pod")
        self.assertEqual(self.sh("systemctl show pod --value -p Result"), "success")
        self.sh("find /volumes/home /volumes/tmp -mindepth 1 -delete")
        self.start_pod()
        self.sh(
            f"{TEAM}MCP_ON_DEMAND_URL=https://localhost:9876 MCP_ON_DEMAND_CA_FILE=$PWD/tls.crt"
            " MCP_ON_DEMAND_TOKEN=$(cat ci.token) mcp-on-demand call demo echo message=hi"
        )
