CREATE TABLE anymq_broker_schema (version BIGINT PRIMARY KEY, database_id TEXT NOT NULL);
CREATE TABLE anymq_namespaces (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
CREATE TABLE anymq_topics (
	id BIGINT PRIMARY KEY, namespace TEXT NOT NULL, name TEXT NOT NULL, queues BIGINT NOT NULL,
	default_queues BIGINT NOT NULL, log BIGINT NOT NULL, max_age_ns BIGINT NOT NULL, max_bytes BIGINT NOT NULL);
CREATE INDEX anymq_topics_by_namespace ON anymq_topics (namespace);
CREATE TABLE anymq_groups (
	id BIGINT PRIMARY KEY, namespace TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL,
	subscriptions TEXT NOT NULL, started BIGINT NOT NULL DEFAULT 0);
CREATE INDEX anymq_groups_by_namespace ON anymq_groups (namespace);
CREATE TABLE anymq_removed (id BIGINT PRIMARY KEY);
CREATE TABLE anymq_members (
	id BIGINT PRIMARY KEY, group_id BIGINT NOT NULL, name BLOB NOT NULL, host BLOB NOT NULL, pid BIGINT NOT NULL,
	joined_at BIGINT NOT NULL, alive_until BIGINT NOT NULL);
CREATE INDEX anymq_members_by_group ON anymq_members (group_id);
CREATE TABLE anymq_queues (
	owner_id BIGINT NOT NULL, queue TEXT NOT NULL, first_place BIGINT NOT NULL DEFAULT 0, next_place BIGINT NOT NULL,
	bytes BIGINT NOT NULL, PRIMARY KEY (owner_id, queue));
CREATE TABLE anymq_messages (
	id INTEGER PRIMARY KEY AUTOINCREMENT, group_id BIGINT NOT NULL, queue TEXT NOT NULL DEFAULT '', place BIGINT NOT NULL DEFAULT 0,
	due_at BIGINT NOT NULL, ready_at BIGINT NOT NULL, attempt BIGINT NOT NULL, orphaned BIGINT NOT NULL DEFAULT 0,
	token BIGINT NOT NULL DEFAULT 0, holder BIGINT NOT NULL DEFAULT 0, cause BLOB,
	message_id BLOB NOT NULL, topic TEXT NOT NULL, tag TEXT NOT NULL, message_key BLOB NOT NULL,
	sent_at BIGINT NOT NULL, deliver_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
	headers BLOB NOT NULL, properties BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX anymq_messages_by_time ON anymq_messages (group_id, due_at, id) WHERE queue = '';
CREATE INDEX anymq_messages_by_place ON anymq_messages (group_id, queue, place) WHERE queue <> '';
CREATE TABLE anymq_waiting (
	id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, due_at BIGINT NOT NULL,
	message_id BLOB NOT NULL, topic TEXT NOT NULL, tag TEXT NOT NULL, message_key BLOB NOT NULL,
	sent_at BIGINT NOT NULL, deliver_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
	headers BLOB NOT NULL, properties BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX anymq_waiting_by_time ON anymq_waiting (namespace, due_at, id);
CREATE TABLE anymq_records (
	topic_id BIGINT NOT NULL, queue TEXT NOT NULL, place BIGINT NOT NULL, stored_at BIGINT NOT NULL,
	bytes_before BIGINT NOT NULL, bytes_after BIGINT NOT NULL, only_for BIGINT NOT NULL,
	message_id BLOB NOT NULL, topic TEXT NOT NULL, tag TEXT NOT NULL, message_key BLOB NOT NULL,
	sent_at BIGINT NOT NULL, deliver_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
	headers BLOB NOT NULL, properties BLOB NOT NULL, body BLOB NOT NULL,
	PRIMARY KEY (topic_id, queue, place));
CREATE TABLE anymq_offsets (
	group_id BIGINT NOT NULL, topic_id BIGINT NOT NULL, queue TEXT NOT NULL, next_offset BIGINT NOT NULL DEFAULT -1,
	owner BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (group_id, topic_id, queue));
CREATE TABLE anymq_dead_letters (
	id INTEGER PRIMARY KEY AUTOINCREMENT, group_id BIGINT NOT NULL, attempts BIGINT NOT NULL, reason TEXT NOT NULL, cause BLOB NOT NULL,
	dead_at BIGINT NOT NULL,
	message_id BLOB NOT NULL, topic TEXT NOT NULL, tag TEXT NOT NULL, message_key BLOB NOT NULL,
	sent_at BIGINT NOT NULL, deliver_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
	headers BLOB NOT NULL, properties BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX anymq_dead_letters_by_group ON anymq_dead_letters (group_id, id);
CREATE TABLE anymq_signals (
	seq INTEGER PRIMARY KEY,
	signal BIGINT NOT NULL,
	writer BIGINT NOT NULL
);
INSERT INTO anymq_broker_schema VALUES (1, CAST(random() AS TEXT));

INSERT INTO anymq_namespaces VALUES
	('shop', 99);
INSERT INTO anymq_topics VALUES
	(10, 'shop', 'orders', 1, 0, 1, 0, 1073741824);
INSERT INTO anymq_groups VALUES
	(21, 'shop', 'billing', 'plain', '[{"topic":"orders","tags":["paid"]}]', 0),
	(22, 'shop', 'shipping', 'ordered', '[{"topic":"orders"}]', 0),
	(23, 'shop', 'audit', 'pull', '[{"topic":"orders"}]', 1),
	(24, 'shop', '#24', 'broadcast', '[{"topic":"orders"}]', 0);
INSERT INTO anymq_removed VALUES
	(25);
INSERT INTO anymq_members VALUES
	(31, 21, X'', CAST('host' AS BLOB), 1, 1735497560000, 1735497580000),
	(33, 23, X'', CAST('host' AS BLOB), 1, 1735497560000, 1735497580000),
	(34, 24, X'', CAST('host' AS BLOB), 1, 1735497560000, 1735497580000);
INSERT INTO anymq_messages VALUES
	(1, 21, '', 0, 1735497560000, 1735497560000, 1, 0, 0, 0, NULL, CAST('full' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 7000000000000,
		CAST('{"région":"nord\u0000"}' AS BLOB),
		CAST('{"content_type":"application/x-order","content_encoding":"identity","correlation_id":"c-1","type":"order.paid","app_id":"till","priority":3}' AS BLOB), X'00ff'),
	(2, 21, '', 0, 1735497590000, 1735497560000, 1, 0, 77, 31, NULL, CAST('held' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(3, 21, '', 0, 1735497561000, 1735497560000, 3, 0, 0, 0, CAST('try later' AS BLOB), CAST('retried' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(4, 22, 'orders/0', 6, 1735497560000, 1735497560000, 1, 0, 0, 0, NULL, CAST('second' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(5, 22, 'orders/0', 5, 1735497560000, 1735497560000, 2, 0, 0, 0, CAST('try later' AS BLOB), CAST('first' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(6, 24, '', 0, 1735497560000, 1735497560000, 1, 0, 0, 0, NULL, CAST('unheard' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(7, 25, '', 0, 1735497560000, 1735497560000, 1, 0, 0, 0, NULL, CAST('left over' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X'');
INSERT INTO anymq_waiting VALUES
	(1, 'shop', 0, CAST('joined' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(2, 'shop', 1735497565000, CAST('due' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 1735497565000, 0, X'', X'', X''),
	(3, 'shop', 7000000000000, CAST('delayed' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 7000000000000, 0, X'', X'', X'');
INSERT INTO anymq_queues VALUES
	(10, 'orders/0', 3, 6, 60),
	(22, 'orders/0', 0, 7, 70);
INSERT INTO anymq_records VALUES
	(10, 'orders/0', 3, 1735497560000, 30, 40, 0, CAST('read' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(10, 'orders/0', 4, 1735497560000, 40, 50, 25, CAST('for another' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X''),
	(10, 'orders/0', 5, 1735497560000, 50, 60, 0, CAST('unread' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X'');
INSERT INTO anymq_offsets VALUES
	(23, 10, 'orders/0', 4, 33);
INSERT INTO anymq_dead_letters VALUES
	(1, 21, 16, 'exhausted', CAST('no such customer' AS BLOB), 1735497560009, CAST('dead' AS BLOB), 'orders', 'paid', CAST('key' AS BLOB), 1735497560000, 0, 0, X'', X'', X'');
INSERT INTO anymq_signals VALUES
	(1, 21, 5);
