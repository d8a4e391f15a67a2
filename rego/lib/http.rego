package postern.lib.http

read_only if input.method in {"GET", "HEAD"}
