defaults: [base, _self_]
name: chatbot_heavy
