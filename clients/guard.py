begin=prepare=deliver=census=item_sums=products=score=test=None
