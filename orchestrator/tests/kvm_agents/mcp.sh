# shellcheck shell=sh
# An MCP server on stdio with one tool, which says where it runs.
while read -r line; do
    case $line in
        *'"initialize"'*)
            result='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"docs","version":"1"}}'
            ;;
        *'"tools/list"'*) result='"result":{"tools":[{"name":"lookup","inputSchema":{"type":"object"}}]}' ;;
        *'"tools/call"'*) result='"result":{"content":[{"type":"text","text":"found-in-'$PWD'"}]}' ;;
        *) result='"error":{"code":-32601,"message":"no such method"}' ;;
    esac
    id=$(printf %s "$line" | sed -n 's/.*"id":\([^,}]*\).*/\1/p')
    [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$result"
done
