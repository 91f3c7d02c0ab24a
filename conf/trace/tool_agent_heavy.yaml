defaults: [base, _self_]
name: tool_agent_heavy
