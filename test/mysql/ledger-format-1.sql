CREATE TABLE IF NOT EXISTS ridethrough_commits (
  socket BINARY(16) NOT NULL, n BIGINT NOT NULL, committed BOOL NOT NULL, origin INT UNSIGNED,
  fences INT NOT NULL DEFAULT 0, at DATETIME NOT NULL, PRIMARY KEY (socket, n)
) ENGINE=InnoDB COMMENT='ridethrough format 1';
CREATE TABLE IF NOT EXISTS ridethrough_keys (
  name VARBINARY(520) NOT NULL PRIMARY KEY, value MEDIUMBLOB, expires_at DATETIME(3) NOT NULL, KEY (expires_at)
) ENGINE=InnoDB COMMENT='ridethrough format 1';
