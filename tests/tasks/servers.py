"""The 16 configured servers. A server that wants an account gets a placeholder, and is listed but never called."""

import os
import shutil
from pathlib import Path

from mcp_client import Json


def entries(work: Path) -> dict[str, Json]:
    installed = Path(os.environ["TASK_SERVERS"])

    def node(program: str, *args: str, **env: str) -> Json:
        return {
            "command": f"{installed}/node_modules/.bin/{program}",
            "args": args,
            "env": env,
        }

    def python(folder: str, program: str, *args: str) -> Json:
        # The fetch server would install npm packages at its first call if it found Node on its PATH.
        env = (
            {"PATH": f"{installed}/{folder}/bin"}
            if program == "mcp-server-fetch"
            else {}
        )
        return {
            "command": f"{installed}/{folder}/bin/{program}",
            "args": args,
            "env": env,
        }

    return {
        "chrome-devtools": node(
            "chrome-devtools-mcp",
            "--headless",
            "--isolated",
            "--no-usage-statistics",
            "--no-performance-crux",
            f"--executablePath={shutil.which('chromium')}",
            "--chromeArg=--no-sandbox",
            "--chromeArg=--disable-gpu",
            "--chromeArg=--disable-background-networking",
            "--chromeArg=--disable-component-update",
            CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS="1",
        ),
        "context7": node("context7-mcp"),
        "fetch": python("python", "mcp-server-fetch", "--allow-private-ips"),
        "filesystem": node("mcp-server-filesystem", str(work)),
        "git": python("python", "mcp-server-git"),
        "github": node("mcp-server-github"),
        "kubernetes": node("mcp-server-kubernetes"),
        "memory": node("mcp-server-memory", MEMORY_FILE_PATH=f"{work}/memory.jsonl"),
        "notion": node("notion-mcp-server"),
        "playwright": node("playwright-mcp", "--headless"),
        "postgres": node("mcp-server-postgres", "postgresql://localhost/unused"),
        "sentry": node("sentry-mcp", "--access-token=unused"),
        "sequential-thinking": node("mcp-server-sequential-thinking"),
        "slack": node(
            "mcp-server-slack", SLACK_BOT_TOKEN="unused", SLACK_TEAM_ID="unused"
        ),
        "sqlite": python("sqlite", "mcp-server-sqlite", "--db-path", f"{work}/shop.db"),
        "time": python("python", "mcp-server-time", "--local-timezone", "UTC"),
    }
