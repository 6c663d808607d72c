// Written by `rollproof guard.install`, which overwrites it each time. `rollproof guard.uninstall` removes it.
import { execFile } from "node:child_process";

const COMMAND = __COMMAND__;
const TOOLS = /__TOOLS__/;
const READ_ONLY =
  COMMAND.includes("--read-only") || /^\s*(1|true|yes|on)\s*$/i.test(process.env.DEVLOOPS_MAIN_AGENT_READONLY ?? "");

// Runs the guard on a tool call. Resolves to {decision, reason}, or to undefined if the guard has no objection.
function askGuard(call) {
  return new Promise((resolve) => {
    const guard = execFile(COMMAND[0], COMMAND.slice(1), { timeout: __MILLISECONDS__ }, (error, output) => {
      try {
        if (error) throw error;
        resolve(output ? JSON.parse(output) : undefined);
      } catch (failure) {
        resolve(READ_ONLY ? { decision: "deny", reason: `Rollproof guard [GUARD_ERROR]: ${failure}` } : undefined);
      }
    });
    guard.stdin?.on("error", () => {}).end(JSON.stringify(call));
  });
}
