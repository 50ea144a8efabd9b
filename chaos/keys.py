"""Everyone's tokens, from an issuer whose key is rotated."""

from harness.issuer import Signer
from rackfit.plumbing.private_files import write_whole

ROLES = {"olga": ["operator"], "agent": ["executor"], "portal": ["frontend"]}


class Keys:
    def __init__(self, issuer, folder):
        self.issuer, self.agents_file = issuer, folder / "agent.token"
        self.forged = Signer(iss=issuer.url).token("olga", roles=["operator"])
        issuer.signers.clear()
        self.rotate()

    def rotate(self):
        """The next key signs at once, so its tokens are denied until it has been fetched."""
        signer = self.issuer.add_key("EdDSA")
        del self.issuer.signers[:-5]
        self.tokens = {user: signer.token(user, roles=roles) for user, roles in ROLES.items()}
        write_whole(self.agents_file, self.tokens["agent"], durable=False)
