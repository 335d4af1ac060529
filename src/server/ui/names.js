// Names servers, projects and sessions, briefly and so that no two get the same name.

import { state } from "./state.js";

/** @import { Overview, Server, Session } from "./api.js" */

/** @type {WeakMap<Overview, string[][]>} The folders of each project's root. */
const projectsOfOverview = new WeakMap();

/** @param {string} root */
const foldersOf = (root) => root.split(/[\\/]/).filter(Boolean);

/** @param {Overview} overview */
function knownProjects(overview) {
  let projects = projectsOfOverview.get(overview);
  if (!projects) {
    const roots = new Set(overview.servers.flatMap((server) => [server, ...server.sessions]).map((it) => it.project));
    projects = [...roots].map((root) => foldersOf(root ?? ""));
    projectsOfOverview.set(overview, projects);
  }
  return projects;
}

/**
 * Returns the last folder of a project's root, and as many before it as tell the project from all others.
 * @param {string} root
 */
export function projectName(root) {
  const projects = state.overview ? knownProjects(state.overview) : [];
  const folders = foldersOf(root);
  for (let length = 1; length < folders.length; length++) {
    const name = folders.slice(-length).join("/");
    if (projects.filter((other) => other.slice(-length).join("/") === name).length <= 1) return name;
  }
  return root;
}

/** @param {Server} server */
export const serverName = ({ name, project }) => (project ? `${name} in ${projectName(project)}` : name);

/** @param {string} id */
const serverWithId = (id) => state.overview?.servers.find((server) => server.id === id);

/**
 * Names the server with this id. A server that has been removed is named by its id.
 * @param {string} id
 */
export function nameOfServerId(id) {
  const server = serverWithId(id);
  return server ? serverName(server) : id;
}

/**
 * Returns what tells a session from the other sessions of its server.
 * @param {Server} server
 * @param {Session} session
 */
export function sessionName(server, { id, caller, instance, project }) {
  const parts = [
    caller && id !== server.sessionId && `caller ${caller}`,
    instance && `instance ${instance}`,
    project && project !== server.project && `project ${projectName(project)}`,
  ];
  return parts.filter(Boolean).join(" · ") || (id === server.sessionId ? "default" : "owner's default");
}

/**
 * Names what a button acts on. The session is left out if it is the user's own and the only one.
 * @param {Server} server
 * @param {Session} [session]
 */
export function targetName(server, session) {
  const isImplied = !session || (session.id === server.sessionId && currentSessions(server).length <= 1);
  return isImplied ? serverName(server) : `${serverName(server)} (${sessionName(server, session)})`;
}

/**
 * Returns the sessions that have a process or are down. The others only remember an old error.
 * @param {Server} server
 */
export const currentSessions = ({ sessions }) =>
  sessions.filter((session) => session.state !== "stopped" || session.unresolvedFault);
