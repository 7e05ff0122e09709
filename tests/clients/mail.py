"""A person's mail program, on Python's own smtplib and imaplib.

`send URL LOGIN` submits the JSON mail on stdin, with no login if that is `-`. `read URL USER` prints an inbox as JSON.
"""

import email
import email.policy
import imaplib
import json
import smtplib
import sys
from email.message import EmailMessage
from urllib.parse import urlsplit

PASSWORD = "tester"


def send(server, login):
    given = json.load(sys.stdin)
    mail = EmailMessage()
    mail.set_content(given["text"], subtype=given.get("subtype", "plain"), charset=given.get("charset", "utf-8"))
    for name, value in given["headers"].items():
        mail[name] = value
    for name, text in given.get("files", {}).items():
        mail.add_attachment(text.encode(), maintype="application", subtype="octet-stream", filename=name)
    with smtplib.SMTP(server.hostname, server.port, local_hostname="client") as smtp:
        if login != "-":
            smtp.login(login, PASSWORD)
        smtp.send_message(mail)


def describe(raw):
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    return {
        "headers": {name.lower(): str(value) for name, value in mail.items()},
        "text": mail.get_body(["plain"]).get_content().replace("\r\n", "\n").strip(),
        "files": {part.get_filename(): len(part.get_payload(decode=True)) for part in mail.iter_attachments()},
    }


def read(server, user):
    with imaplib.IMAP4(server.hostname, server.port) as imap:
        imap.login(user, PASSWORD)
        imap.select(readonly=True)
        unseen = imap.search(None, "UNSEEN")[1][0].split()
        numbers = imap.search(None, "ALL")[1][0].split()
        mails = [describe(imap.fetch(n, "(BODY.PEEK[])")[1][0][1]) | {"unseen": n in unseen} for n in numbers]
    print(json.dumps(mails))


{"send": send, "read": read}[sys.argv[1]](urlsplit(sys.argv[2]), sys.argv[3])
