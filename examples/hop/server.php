<?php
// An MCP server with both clocks:  TOOLS_TOKEN=secret php -S 127.0.0.1:8000 server.php 2> server.log

$arrived = $_SERVER['REQUEST_TIME_FLOAT'];  // set by PHP before any of our code runs
usleep(80_000);                             // stands for a framework that starts up on every request

$tools = [
    'ping' => fn() => 'pong',
    'search_orders' => function () { usleep(2_000); return '3 open orders'; },
];

function reply($id, array $outcome): void
{
    header('Content-Type: application/json');
    echo json_encode(['jsonrpc' => '2.0', 'id' => $id] + $outcome);
}

$request = json_decode(file_get_contents('php://input'), true);
$method = $request['method'] ?? null;
$tool = $request['params']['name'] ?? null;

if (!isset($request['id'])) {
    http_response_code($method ? 202 : 405);
} elseif ($method === 'initialize') {
    reply($request['id'], ['result' => [
        'protocolVersion' => '2025-11-25',
        'capabilities' => ['tools' => new stdClass()],
        'serverInfo' => ['name' => 'shop', 'version' => '1'],
    ]]);
} elseif ($method === 'tools/list') {
    $listed = array_map(fn($name) => ['name' => $name, 'inputSchema' => ['type' => 'object']], array_keys($tools));
    reply($request['id'], ['result' => ['tools' => $listed]]);
} elseif ($method === 'tools/call' && is_string($tool) && isset($tools[$tool])) {
    $started = hrtime(true);
    $text = $tools[$tool]();
    $handlerMs = round((hrtime(true) - $started) / 1e6, 2);

    // A caller is ours if its token is right, not if it merely has one.
    $token = getenv('TOOLS_TOKEN');
    $own = $token && hash_equals("Bearer $token", $_SERVER['HTTP_AUTHORIZATION'] ?? '');
    $tripId = $request['params']['_meta']['turnmeter/hop'] ?? null;
    $requestMs = round((microtime(true) - $arrived) * 1000, 2);

    if ($own) {
        header("Server-Timing: mcp-request;dur=$requestMs, mcp-handler;dur=$handlerMs");
    }
    error_log(json_encode([
        'turnmeter' => 1,
        'type' => 'served',
        'started_at' => $arrived,
        'tool' => $tool,
        'traffic' => $own ? 'own' : 'third_party',
        'request_ms' => $requestMs,
        'handler_ms' => $handlerMs,
        'trip_id' => is_string($tripId) && preg_match('/^[0-9a-f]{16,32}$/D', $tripId) ? $tripId : null,
    ]));
    reply($request['id'], ['result' => ['content' => [['type' => 'text', 'text' => $text]]]]);
} else {
    reply($request['id'], ['error' => ['code' => -32601, 'message' => 'Method not found']]);
}
