export default function (pi) {
  pi.on("tool_call", async (event, context) => {
    if (!TOOLS.test(event.toolName)) return;
    const objection = await askGuard({ tool_name: event.toolName, tool_input: event.input, cwd: context.cwd });
    if (!objection) return;
    const canAsk = objection.decision === "ask" && context.hasUI;
    if (canAsk && (await context.ui.confirm("Allow this call?", objection.reason))) return;
    return { block: true, reason: objection.reason };
  });
}
