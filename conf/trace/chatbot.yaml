defaults: [base, _self_]
name: chatbot
