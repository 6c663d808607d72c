export default function (pi) {
  pi.on("tool_call", async (event, context) => {
    if (!TOOLS.test(event.toolName)) return;
    const said = await ask({ tool_name: event.toolName, tool_input: event.input, cwd: context.cwd });
    if (said?.decision === "ask" && context.hasUI && (await context.ui.confirm("Allow this call?", said.reason))) return;
    return said && { block: true, reason: said.reason };
  });
}
