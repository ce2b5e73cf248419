# mitmproxy as skep's peer: it ends TLS, sets the key and encrypts again, and streams bodies instead of keeping them.
# The benchmark fills in the names between at signs.
mode: reverse:https://localhost:@UPSTREAM@
listen_host: 127.0.0.1
listen_port: @PORT@
certs: [identity.pem]
ssl_verify_upstream_trusted_ca: identity.pem
connection_strategy: lazy
stream_large_bodies: "1"
modify_headers: ["/~q/Authorization/Bearer @KEY@"]
