export const RollproofGuard = async ({ client, directory }) => {
  const agents = new Map();
  return {
    "chat.message": async ({ sessionID }, { message }) => void agents.set(sessionID, message.agent),
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      if (!TOOLS.test(tool)) return;
      const session = await client.session.get({ path: { id: sessionID } });
      const subagent = session.data?.parentID && { agent_id: sessionID, agent_type: agents.get(sessionID) };
      const objection = await askGuard({ tool_name: tool, tool_input: args, cwd: directory, ...subagent });
      if (objection) throw new Error(objection.reason);
    },
  };
};
