# A synthetic stand-in for Weka's sessions of coding agents, with 50,000 requests unless trace.requests says otherwise.
defaults: [base, _self_]
name: agentic
