"""The model APIs as the gateway meets them: it reads their requests, and can write their replies."""
