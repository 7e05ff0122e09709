# Starts Exim and Dovecot on loopback. Source it after servers.sh.
# Every x@example.com has a mailbox and the password `tester`. No other domain exists.

MAIL_CONFIGS=$(cd "$(dirname "${BASH_SOURCE[0]}")/mail" && pwd)

# A copy, since another user may not be able to enter root's cache.
copy_mail_servers() {
  local mail=$1 from=$TOOLS/mail
  mkdir "$mail/bin" "$mail/lib"
  cp "$from"/usr/sbin/{exim4,dovecot} "$from/usr/bin/doveconf" "$mail/bin"
  cp -R "$from/usr/lib/dovecot" "$mail/lib"
  find "$from" -path '*/lib/*-linux-*/*.so*' -exec cp -P -t "$mail/lib" {} +
  # No setting says where Dovecot's TLS module is. The new path has the same length, and starts at base_dir.
  LC_ALL=C sed -i 's|/usr/lib/dovecot/modules|./../lib/dovecot/modules|g' "$mail"/lib/dovecot/libdovecot.so.*.*.*
}

# rustls does not take a CA's certificate as a server's.
make_mail_certificates() {
  local mail=$1
  local new=(openssl req -config /dev/null -x509 -days 7 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  "${new[@]}" -subj '/CN=dispatchd test CA' -keyout "$mail/ca.key" -out "$mail/ca.pem" \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign &&
    "${new[@]}" -subj /CN=mx.example.com -keyout "$mail/server.key" -out "$mail/server.pem" \
      -CA "$mail/ca.pem" -CAkey "$mail/ca.key" -addext basicConstraints=critical,CA:FALSE \
      -addext extendedKeyUsage=serverAuth -addext subjectAltName=IP:127.0.0.1
}

# start_mail_server LOG [NAME=VALUE...] COMMAND...
start_mail_server() {
  local as=()
  [ "$(id -u)" != 0 ] || as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  setsid "${as[@]}" env -i -C "$SCRATCH" "${@:2}" >>"$1" 2>&1 &
  # The group too: the process that serves a connection outlives its parent.
  STARTED+=($! -$!)
}

# greets PORT TEXT
greets() { (exec <"/dev/tcp/127.0.0.1/$1" && read -r -t 5 && [[ $REPLY == *"$2"* ]]); }

start_mail() {
  local mail=$SCRATCH/mail user smtp smtps imap imaps file
  user=$(id -un)
  [ "$(id -u)" != 0 ] || user=nobody
  # Nothing holds a port yet, so the same one can come up twice.
  until
    smtp=$(free_port) smtps=$(free_port) imap=$(free_port) imaps=$(free_port)
    [ -z "$(printf '%s\n' "$smtp" "$smtps" "$imap" "$imaps" | sort | uniq -d)" ]
  do :; done
  mkdir "$mail" "$mail/boxes"
  copy_mail_servers "$mail"
  make_mail_certificates "$mail" 2>"$mail/openssl.log" || { cat "$mail/openssl.log" >&2 && return 1; }
  for file in exim.conf dovecot.conf; do
    sed "s|@MAIL@|$mail|g; s|@USER@|$user|g; s|@GROUP@|$(id -gn "$user")|g
      s|@SMTP@|$smtp|g; s|@SMTPS@|$smtps|g; s|@IMAP@|$imap|g; s|@IMAPS@|$imaps|g" "$MAIL_CONFIGS/$file" >"$mail/$file"
  done
  # Exim will not start without the account that its package would create. nss_wrapper shows it one.
  echo "Debian-exim:x:$(id -u "$user"):$(id -g "$user")::$mail:/bin/false" >"$mail/passwd"
  echo "Debian-exim:x:$(id -g "$user"):" >"$mail/group"
  touch "$mail/exim-main.log" "$mail/dovecot.log"
  chown -R "$user" "$mail"

  start_mail_server "$mail/exim-main.log" LD_LIBRARY_PATH="$mail/lib" \
    LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD="$mail/passwd" NSS_WRAPPER_GROUP="$mail/group" \
    "$mail/bin/exim4" -C "$mail/exim.conf" -bdf
  # Left to itself, Dovecot would look for doveconf in /usr/bin, and for its own host name in DNS.
  start_mail_server "$mail/dovecot.log" LD_LIBRARY_PATH="$mail/lib:$mail/lib/dovecot:$mail/lib/dovecot/modules/old-stats" \
    DOVECOT_HOSTNAME=mx DOVECOT_HOSTDOMAIN=mx.example.com \
    DOVECOT_PRESERVE_ENVS='LD_LIBRARY_PATH DOVECOT_HOSTNAME DOVECOT_HOSTDOMAIN' \
    "$mail/bin/doveconf" -c "$mail/dovecot.conf" -f service=master -m master -e \
    "$mail/bin/dovecot" -c "$mail/dovecot.conf" -F
  await "$mail/exim-main.log" greets "$smtp" '220 mx.example.com'
  await "$mail/dovecot.log" greets "$imap" Dovecot

  export DISPATCHD_TEST_SMTP=smtp://127.0.0.1:$smtp DISPATCHD_TEST_SMTPS=smtps://127.0.0.1:$smtps
  export DISPATCHD_TEST_IMAP=imap://127.0.0.1:$imap DISPATCHD_TEST_IMAPS=imaps://127.0.0.1:$imaps
  export DISPATCHD_TEST_MAIL_CA=$mail/ca.pem
}
