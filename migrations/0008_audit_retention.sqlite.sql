DROP TRIGGER audit_no_delete;
CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit
WHEN NOT EXISTS (SELECT 1 FROM audit_horizon WHERE org = OLD.org AND OLD.id < first_id)
BEGIN
    SELECT RAISE(ABORT, 'the audit log is append-only');
END;
