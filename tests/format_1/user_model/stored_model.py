import kgenb


class Scaled(kgenb.TripleModel):
    def query(self, head, relation, dropout):
        return 2 * head * relation
